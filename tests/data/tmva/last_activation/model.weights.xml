<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:09 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.35231018e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|6|GAUSS,BNORM,BNORM,DENSE|1|SIGMOID</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="3">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="4" InputDepth="1" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="3" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="6">
      <Weights Rows="6" Columns="3">
        -5.831547976e-01  -1.304051995e+00  -1.157515883e+00  1.016847014e+00  -8.241837025e-01  -1.238543242e-01  -4.793427140e-02  -7.520127892e-01  1.134169936e+00  3.898926079e-01  -7.882529497e-01  -3.921615481e-01  -9.429900050e-01  1.263882160e+00  3.047381341e-01  1.015697122e+00  1.037162662e+00  -1.458233356e+00  
      </Weights>
      <Biases Rows="6" Columns="1">
        3.112444421e-03  -1.673559844e-01  -9.838441014e-02  -1.320136189e-01  -6.317050755e-02  -1.227036491e-01  
      </Biases>
    </DenseLayer>
    <BatchNormLayer Momentum="-1.0000000000000000e+00" Epsilon="9.9999997473787516e-05">
      <Training-mu Rows="1" Columns="6">
        1.984132826e-01  3.885053098e-01  2.308334857e-01  3.761189282e-01  2.261206508e-01  1.115208268e-01  
      </Training-mu>
      <Training-variance Rows="1" Columns="6">
        1.092958897e-01  1.423660666e-01  1.097216383e-01  1.407648623e-01  1.087980717e-01  6.764350086e-02  
      </Training-variance>
      <Gamma Rows="1" Columns="6">
        1.014851213e+00  8.799035549e-01  7.669667006e-01  9.452722073e-01  1.064167380e+00  1.088746190e+00  
      </Gamma>
      <Beta Rows="1" Columns="6">
        2.223454248e-05  1.202107524e-04  -4.918864579e-04  1.553015863e-05  3.820528320e-07  -4.100583101e-05  
      </Beta>
    </BatchNormLayer>
    <BatchNormLayer Momentum="-1.0000000000000000e+00" Epsilon="9.9999997473787516e-05">
      <Training-mu Rows="1" Columns="6">
        2.926943489e-05  1.627505408e-04  -4.457041214e-04  1.759044062e-05  -5.469698226e-05  -2.479494287e-05  
      </Training-mu>
      <Training-variance Rows="1" Columns="6">
        1.078568578e+00  8.598737717e-01  6.575118303e-01  9.552551508e-01  1.147437811e+00  1.204919100e+00  
      </Training-variance>
      <Gamma Rows="1" Columns="6">
        1.081814170e+00  8.426724672e-01  7.063897848e-01  8.182026744e-01  1.187191606e+00  1.140862942e+00  
      </Gamma>
      <Beta Rows="1" Columns="6">
        -3.681547642e-01  3.212245405e-01  -3.112329543e-01  2.847424150e-01  -3.584846854e-01  3.382307589e-01  
      </Beta>
    </BatchNormLayer>
    <DenseLayer Width="1" ActivationFunction="2">
      <Weights Rows="1" Columns="6">
        1.676589400e-01  -6.632103920e-01  5.662405491e-01  -1.945868321e-02  3.107785881e-01  -5.454481840e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        -3.255282342e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
